package main

func scaleSuites() []suite { return nil }
