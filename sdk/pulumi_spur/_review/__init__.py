"""The review of a Pulumi preview.

`preview` parses Pulumi's JSON, and `assess` turns that into a `Review`. `markdown`, `policy` and `picture` render it.
"""
