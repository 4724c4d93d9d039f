"""The program that boots and watches a host. It needs only Python 3.9's standard library."""
