"""Requests as people make them, for the benchmarks of generation. No setting was tuned on them."""

import inspect
import textwrap
from pydoc_data.topics import topics

PASSAGE = " ".join(topics["truth"].split()[:110])
ARTICLE = " ".join(topics["objects"].split()[:260])
FUNCTION = inspect.getsource(textwrap.indent)

VARIED = {
    "explanation": "Why is the sky blue in the day, but red at sunset?",
    "python": "Write a Python function that merges two sorted lists into one sorted list.",
    "sql": "Write an SQL query for the three customers who spent the most last year. Explain it.",
    "arithmetic": "A train covers 210 km in 2.5 hours. How far does it get in 4? Show each step.",
    "story": "Tell a short story about a lighthouse keeper who finds a message in a bottle.",
    "poem": "Write a poem about the first snow of winter.",
    "email": "Write a polite email to my landlord, asking to have the heating repaired this week.",
    "recipe": "How do I make pancakes? Give me the ingredients and the steps.",
    "history": "What were the main causes of the French Revolution?",
    "advice": "I have a job interview tomorrow and I am nervous. What should I do tonight?",
    "json": "Give me JSON for three books, each with a title, an author, a year and genres.",
    "comparison": "Compare TCP and UDP, and say when I should use each.",
    "french": "Explique en quelques phrases pourquoi il est important de bien dormir.",
    "summary": f"Summarise this text for a beginner.\n\n{ARTICLE}",
}

# Their replies mostly repeat them.
EDITS = {
    "rename": f"Rename `prefix` to `margin` and print all the code.\n\n```python\n{FUNCTION}```",
    "spelling": "Correct the spelling in this text, and change nothing else.\n\n"
    + PASSAGE.replace("object", "objcet").replace("the ", "teh ", 3),
    "replace": f"Repeat this text, with 'item' in place of each 'object'.\n\n{ARTICLE}",
}
