"""Pure decisions: admission, provisioning, the life of Machines, and disruption."""
