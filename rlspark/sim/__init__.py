"""The physics of many worlds: robot files, the two simulators, and the compiled engine that restates each."""
