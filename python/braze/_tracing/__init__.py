"""Steers AOTAutograd, and corrects it where its graph would differ from eager."""
