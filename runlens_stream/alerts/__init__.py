"""Alerts: rules decide, the outbox remembers, the dispatcher delivers at least once."""
