"""Variants on Kubernetes: manifests, and a switch with gates and a rollback."""
