"""What a team would write without fraudray, and other forest compilers. All use one model of 36 features."""
