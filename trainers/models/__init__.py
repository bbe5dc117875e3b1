"""Networks: a backbone gives the pooled feature, a head turns it into class scores."""
