"""Reach a deployment's hosts, and decide who else may."""
