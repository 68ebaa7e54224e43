"""Handing counted events to consumers: subscriptions and the relay."""
