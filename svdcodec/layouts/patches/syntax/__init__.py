"""Syntax elements. Each function both reads and writes."""
