"""Memory on the policy wire. Each box maps experience to experience, so they chain."""
