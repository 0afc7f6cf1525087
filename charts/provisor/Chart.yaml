apiVersion: v2
name: provisor
description: A Kubernetes autoscaler that admits gangs and buys the cheapest machines that hold them
type: application
version: 0.1.0
appVersion: 0.1.0
# Scheduling gates and the match conditions of webhooks are stable from 1.30.
kubeVersion: ">=1.30.0-0"
keywords: [autoscaler, gang-scheduling, cost]
