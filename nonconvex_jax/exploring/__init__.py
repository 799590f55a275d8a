"""From minima to the saddles around them, and from those to more minima."""
