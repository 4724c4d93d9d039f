"""Inputs, models and options that several test modules use."""
