"""Argument checks, size limits, tables and parallel work, shared by every layer."""
