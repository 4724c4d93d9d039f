"""What runs in AWS: the agent on each host, the guard in Lambda, and the limits that they share."""
