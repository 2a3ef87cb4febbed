
X
W
bY"FC
YY"Tanh