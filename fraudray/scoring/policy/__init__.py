"""`--policy`: ordered rules that give each scored row an action."""
