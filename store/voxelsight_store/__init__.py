"""Settings, SQL tables, the job state machine, stored files and the queue."""
