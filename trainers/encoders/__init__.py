"""From images to features: views, backbones, their weights, adapters and pooling."""
