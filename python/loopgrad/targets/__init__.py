"""The back ends. Each lowers scheduled IR, and makes the result callable."""
