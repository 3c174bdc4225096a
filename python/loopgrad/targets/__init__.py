"""The back ends. Each lowers scheduled IR, and turns the result into something that can be called."""
