"""A Kubernetes autoscaler that admits gangs and buys the cheapest machines that hold them."""
