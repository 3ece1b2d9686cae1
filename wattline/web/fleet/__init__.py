"""The fleet page: what needs doing now, each depot's plan, and each bus's day."""
