"""Modules: functions that hold weights."""
