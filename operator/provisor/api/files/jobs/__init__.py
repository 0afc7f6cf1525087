"""Other projects' kinds of job, read as the pods and gangs that their controllers would make."""
