# @package _global_
recipe: default
