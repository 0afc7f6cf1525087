"""Which groups may go ahead: the overcommit gate, queues, and the order between them."""
