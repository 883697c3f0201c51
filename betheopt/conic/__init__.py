"""The only code that calls a cone solver: starts, retries, statuses and the outer loop."""
