"""The agents for task folders."""
