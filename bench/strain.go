package main

func strainSuites() []suite { return nil }
