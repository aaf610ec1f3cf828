"""What a web page can do with the public key.

These routes are an application of their own, with their own bodies and answers. So a parameter or
a field that is added to the other routes never reaches a page by accident.
"""
