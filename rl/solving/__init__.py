"""The yardsticks: exact solutions of finite MDPs, and the optimal control of delay systems."""
