"""Starting workers where a cluster file says: on this machine, under a batch system or on Kubernetes."""
