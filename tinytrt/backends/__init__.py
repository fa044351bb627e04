"""Schedules, code generation and launching, for each kind of device."""
