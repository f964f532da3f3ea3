"""Living with a policy: why it interrupts, the smallest edit that would end that, and its price."""
