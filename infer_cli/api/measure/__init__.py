"""Measure and tune what runs."""
