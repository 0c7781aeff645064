"""The Celery task and the runner process that it supervises."""
