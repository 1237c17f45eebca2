"""Operations that change what XLA makes of a program, and never what it computes."""
