"""Gangs as other projects write them: Volcano, coscheduling, and Kueue's ProvisioningRequest."""
