"""Render plans, reasons and runs as text, JSON or HTML."""
