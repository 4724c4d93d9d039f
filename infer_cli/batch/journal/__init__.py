"""The record of a batch's answers, from which it resumes."""
