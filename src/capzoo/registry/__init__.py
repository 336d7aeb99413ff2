"""Stored models: run folders, bundles, and the registries that list them."""
