"""From the JSON of a Pulumi preview to what a reviewer needs: `preview` reads, `assess` decides, the rest show."""
