"""Lags with dead times, fitted to a logged test."""
