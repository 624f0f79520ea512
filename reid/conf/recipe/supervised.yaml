# @package _global_
recipe: supervised
supervised: true
