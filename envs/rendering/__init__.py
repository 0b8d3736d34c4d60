"""Records episodes, as scenes or as images, and renders them for replay pages and videos."""
