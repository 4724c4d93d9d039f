"""Read PDFs and images, in a process of their own."""
