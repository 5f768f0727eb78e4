name: adopt
description: Taking over a cluster that was started by hand.
runtime: python
