name: component
description: A reusable component, with unit tests that need no engine.
runtime: python
