"""Fixtures and assertions that several test modules share."""
